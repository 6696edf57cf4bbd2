"""Raw values and labels in, predictions in the user's own terms out."""
