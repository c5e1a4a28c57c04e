# Writes serial.json: nlme's generalized least squares with AR(1) noise, on simulated rows.
# Run from this folder: Rscript make_serial.R
library(nlme)
library(jsonlite)
set.seed(1)
series <- function(rho) round(as.numeric(arima.sim(list(ar = rho), 80)), 4)
data <- data.frame(a = series(0.8), b = series(0.3))
data$y <- round(2 + data$a - 0.5 * data$b + series(0.7), 4)

free <- gls(y ~ a + b, data, corAR1())
fixed <- gls(y ~ a + b, data, corAR1(0.6, fixed = TRUE))
write_json(
  list(
    data = data,
    rho = unname(coef(free$modelStruct$corStruct, unconstrained = FALSE)),
    params = unname(coef(fixed)),
    bse = unname(sqrt(diag(vcov(fixed)))),
    sigma = fixed$sigma,
    llf = as.numeric(logLik(update(fixed, method = "ML")))
  ),
  "serial.json",
  dataframe = "columns", digits = NA, auto_unbox = TRUE
)
