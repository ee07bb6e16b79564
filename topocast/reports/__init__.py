"""What an operator sees of a topology: the JSON documents, and the text and pictures made from them."""
