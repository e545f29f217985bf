"""Loading, validating and scaling data sets: MNIST, Fashion-MNIST and users' files."""
