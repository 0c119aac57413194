"""What an image can show: its noise, its resolution, its detection limits, and the report."""
