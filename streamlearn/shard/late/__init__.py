"""The join of events with the labels that come later."""
