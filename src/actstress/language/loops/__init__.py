"""Testing whether a pretrained model generates repetition loops, and if dominant units cause it."""
