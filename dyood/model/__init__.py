"""What every method is made of: the protocols, the Model, its heads and its scaling."""
