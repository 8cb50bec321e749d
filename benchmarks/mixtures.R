# What bnpmix.R and nimble.R share. speed.py gives them these arguments: a CSV of (x, y), a CSV of
# held-out rows, warm-up sweeps, kept sweeps, chains, an output file, and any of their own.
args <- commandArgs(trailingOnly = TRUE)
data <- as.matrix(read.csv(args[1], header = FALSE))
points <- as.matrix(read.csv(args[2], header = FALSE))
warmup <- as.integer(args[3])
draws <- as.integer(args[4])
chains <- as.integer(args[5])
output <- file(args[6], "wb")
width <- ncol(data)
new_x <- t(points[, -width, drop = FALSE])

# Write one draw's log density of x, log density of y given x, and mean at the held-out rows.
# `component(k)` returns its log weight times density of x, and the mean and sd of y, at each.
write_draw <- function(components, component) {
  parts <- lapply(components, component)
  column <- function(name) sapply(parts, function(part) rep_len(part[[name]], nrow(points)))
  log_x <- column("log_x")
  peak <- log_x[cbind(seq_len(nrow(points)), max.col(log_x, "first"))]
  weights <- exp(log_x - peak)
  total <- rowSums(weights)
  density <- rowSums(weights * dnorm(points[, width], column("mean"), column("sd"))) / total
  writeBin(c(peak + log(total), log(density), rowSums(weights * column("mean")) / total), output)
}
