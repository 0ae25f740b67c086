"""`structure="learnspn"`: a tree for each class, with settings chosen on held-out training rows."""
