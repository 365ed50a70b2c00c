"""The standard workload, written the ways a user would otherwise write it.

The workload is `expert` against `circle` under the lock rule, with deviations, the `shaped`
reward, the observation and resets. Each baseline has a `step` that takes its random draws as
arguments, which lets the tests hold it to the library's results.
"""
