# One chain of LSBP's Gibbs sampler, called by conditional.py.
# Arguments: a CSV with the covariates and y, the components, the sweeps. Prints the seconds taken.
suppressMessages(library(LSBP))
args <- commandArgs(trailingOnly = TRUE)
data <- read.csv(args[1])
terms <- paste(setdiff(names(data), "y"), collapse = " + ")
width <- ncol(data)
prior <- prior_LSBP(width, width, B_kernel = diag(width), B_mixing = diag(width), a_tau = 1, b_tau = 1)
control <- control_Gibbs(R = as.integer(args[3]), burn_in = 0, method_init = "random")
formula <- as.formula(paste("y ~", terms, "|", terms))
set.seed(0)
time <- system.time(LSBP_Gibbs(formula, data, as.integer(args[2]), prior, control, verbose = FALSE))
cat(time[["elapsed"]], "\n")
