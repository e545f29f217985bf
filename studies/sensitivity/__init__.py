"""The study of how well `actstress.sensitivity` predicts fault injection in pretrained models."""
