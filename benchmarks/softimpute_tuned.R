# softImpute with row and column effects removed and its penalty tuned on a validation part.
# Usage: Rscript softimpute_tuned.R CELLS.csv. Prints the predictions for the test cells.
# The columns are row, column (from 1), value and part (0 training, 1 validation, 2 test).
suppressMessages(library(softImpute))
set.seed(0)
cells <- read.csv(commandArgs(TRUE)[1])
shape <- c(max(cells$row), max(cells$column))
large <- prod(shape) > 3e5

means_by <- function(x, group, count) {
  means <- tapply(x, factor(group, seq_len(count)), mean)
  as.vector(ifelse(is.na(means), 0, means))
}

fit_effects <- function(known) {
  centred <- known$value - mean(known$value)
  a <- numeric(shape[1])
  for (pass in 1:15) {
    b <- means_by(centred - a[known$row], known$column, shape[2])
    a <- means_by(centred - b[known$column], known$row, shape[1])
  }
  function(at) mean(known$value) + a[at$row] + b[at$column]
}

# Predictions along a path of penalties, until stop_at(errors so far) is true.
path <- function(known, wanted, stop_at) {
  effects <- fit_effects(known)
  table <- matrix(NA, shape[1], shape[2])
  table[cbind(known$row, known$column)] <- known$value - effects(known)
  top <- svd(replace(table, is.na(table), 0), 0, 0)$d[1]
  fit <- NULL
  errors <- c()
  for (share in exp(seq(log(0.9), log(0.002), length = 14))) {
    fit <- suppressWarnings(softImpute(table, min(shape - 1, if (large) 15 else 60), top * share,
                                       maxit = if (large) 15 else 100, warm.start = fit))
    predicted <- effects(wanted) + impute(fit, wanted$row, wanted$column)
    errors <- c(errors, mean((predicted - wanted$value)^2))
    if (stop_at(errors)) break
  }
  list(predicted = predicted, best = which.min(errors))
}

rising <- function(errors) tail(errors, 1) > 1.01 * min(errors)
best <- path(cells[cells$part == 0, ], cells[cells$part == 1, ], rising)$best
final <- path(cells[cells$part < 2, ], cells[cells$part == 2, ], function(e) length(e) == best)
writeLines(format(final$predicted, digits = 12))
