"""From the options that a user gives to Cases and Settings, and back."""
