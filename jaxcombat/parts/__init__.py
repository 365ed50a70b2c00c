"""The built-in actions, observations, starts and rewards, and the tracing of users' own parts."""
