"""What is behind `tilefuse.register_replacement`."""
