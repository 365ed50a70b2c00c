"""Deviations, their worst case and the sensor."""
