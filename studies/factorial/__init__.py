"""The factorial of activation, norm, width and training, on which the advice rests."""
