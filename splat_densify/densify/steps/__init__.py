"""The decisions of a round, one a file. They read the model and its statistics, and change neither."""
