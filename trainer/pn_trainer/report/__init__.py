"""What a person reads about a bundle: figures in the terminal, and a web page."""
