"""What is behind `tilefuse.fx`."""
