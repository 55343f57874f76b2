"""What is run: a folder for each scenario."""
