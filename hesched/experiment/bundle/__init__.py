"""One archive from which another machine repeats an experiment."""
