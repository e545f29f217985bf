"""The paper, which summarizes all the studies on one page."""
