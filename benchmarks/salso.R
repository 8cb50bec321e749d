# Reads draws of labels, one a line, and prints salso's seconds and then its partition.
arguments <- commandArgs(trailingOnly = TRUE)
draws <- as.matrix(read.table(arguments[1]))
loss <- if (arguments[2] == "vi") salso::VI() else salso::binder()
set.seed(1)
seconds <- system.time(best <- suppressWarnings(salso::salso(draws, loss)))[["elapsed"]]
cat(seconds, best, "\n")
