"""What is measured. Each probe is a function that runs in a fresh process and returns figures."""
