"""What is kept between runs, and the result files that are made from it."""
