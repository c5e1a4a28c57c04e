# Reduced-rank GLMs by VGAM, and single ones by MASS and nnet, for tests/families/test_textbook.py:
# Rscript make_families.R
library(VGAM)
set.seed(1)
n <- 150
X <- round(matrix(rnorm(n * 4), n, dimnames = list(NULL, paste0("x", 1:4))), 2)
z <- round(rnorm(n), 2)
exposure <- round(runif(n, 0.5, 2), 2)
eta <- X %*% matrix(rnorm(8), 4) %*% matrix(rnorm(10), 2) / 4 + 0.3 * z
draw <- function(prefix, values) matrix(values, n, dimnames = list(NULL, paste0(prefix, 1:5)))
counts <- draw("c", rpois(n * 5, exposure * exp(1 + eta)))
clumped <- draw("k", rnbinom(n * 5, mu = exp(1 + eta), size = 2))
present <- draw("p", rbinom(n * 5, 1, plogis(2 * eta)))
level <- apply(exp(cbind(0, 1.5 * eta[, 1:3])), 1, function(w) sample(letters[1:4], 1, prob = w))
grade <- findInterval(2 * eta[, 1] + rlogis(n), c(-1, 0.3, 1.5)) + 1
data <- data.frame(X, z, exposure, counts, clumped, present, level, grade)
write.csv(data, "families.csv", row.names = FALSE)

reduced <- function(response, family, rank, ...) {
  fit <- rrvglm(response ~ z + x1 + x2 + x3 + x4, family, data, Rank = rank, noRRR = ~ 1 + z,
                epsilon = 1e-13, maxit = 500, ...)
  list(params = unname(coef(fit, matrix = TRUE)), llf = logLik(fit))
}
ordered <- MASS::polr(factor(grade) ~ z + x1 + x2, data, Hess = TRUE, control = list(reltol = 1e-14))
sized <- MASS::glm.nb(k1 ~ z + x1 + x2, data, control = glm.control(1e-12))
found <- list(
  poisson1 = reduced(counts, poissonff, 1, offset = matrix(log(exposure), n, 5)),
  poisson2 = reduced(counts, poissonff, 2, offset = matrix(log(exposure), n, 5)),
  binomial2 = reduced(present, binomialff(multiple.responses = TRUE), 2),
  negbin2 = reduced(clumped, negbinomial(), 2, str0 = seq(2, 10, 2), Index.corner = c(1, 3)),
  categorical1 = reduced(factor(level), multinomial(refLevel = 1), 1),
  polr = list(slopes = unname(coef(ordered)), cuts = unname(ordered$zeta), llf = logLik(ordered)[1],
              bse = unname(sqrt(diag(vcov(ordered))))[1:3]),
  glm.nb = list(params = unname(coef(sized)), bse = unname(sqrt(diag(vcov(sized)))),
                theta = sized$theta, llf = logLik(sized)[1], deviance = deviance(sized),
                null_deviance = sized$null.deviance)
)
jsonlite::write_json(found, "families.json", digits = NA, auto_unbox = TRUE)
