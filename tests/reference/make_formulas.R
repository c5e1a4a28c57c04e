# Stores lm's fitted values for many right sides, on data with holes. Run from this folder:
#   Rscript make_formulas.R
library(splines)
set.seed(2)

n <- 40
data <- data.frame(
  y = round(rnorm(n), 2), a = round(rnorm(n), 2), b = round(runif(n, 1, 9), 2),
  c = round(rnorm(n, 3), 2), u = round(rnorm(n), 2), v = round(runif(n, 1, 5), 2),
  k = sample(c(2, 3, 5, 8), n, TRUE), t = sample(c(0, 1, 2, 2, 2, 3, 4, 7, 9), n, TRUE) + 0:(n - 1) %/% 39,
  g = sample(c("low", "mid", "top"), n, TRUE), h = sample(c("no", "yes"), n, TRUE),
  f = sample(c(TRUE, FALSE), n, TRUE)
)
data$u[c(2, 5, 11, 17, 30)] <- NA
data$v[c(5, 8, 17, 21)] <- NA
data$h[c(3, 11, 25)] <- NA
write.csv(data, "holes.csv", row.names = FALSE)

terms <- c(
  "a", "u", "g", "h", "f", "log(b)", "log(v, 2)", "log(b, base = 10)", "sqrt(v)", "exp(a > 0)",
  "abs(u)", "sign(a)", "floor(b)", "ceiling(v)", "trunc(a)", "round(b)", "round(a, 1)",
  "round(a, digits = 1)", "round(10 * b, -1)", "sin(pi * a)", "tanh(u)", "asinh(c)",
  "pmax(a, 0)", "pmax(a, b - 5, c - 3)", "pmin(a, u, c)", "pmin(u, v, na.rm = TRUE)",
  "pmax(u, a, 0, na.rm = TRUE)", "pmin(a > 0, f)",
  "is.na(u)", "is.na(h)", "I(!is.na(v))", "I(is.na(u) + is.na(v))", "I(is.na(u) * v)",
  "ifelse(is.na(u), 0, u)", "ifelse(is.na(u), v, u)", "ifelse(is.na(u), 0, ifelse(v > 3, 1, 2))",
  "ifelse(f, u, v)", "ifelse(u > 0, a, b)", "ifelse(u > 0, 'up', 'down')", "ifelse(a < -1, NA, a)",
  "ifelse(is.na(h), 'none', h)", "ifelse(h == 'yes', 1, 0)", "ifelse(k == 2, NA, g)",
  "log(ifelse(is.na(v), 1, v))", "ifelse(is.na(u), FALSE, u > 0)", "ifelse(k - 2, a, c)",
  "factor(ifelse(u > 0, 1, 2))", "scale(ifelse(a < -1, NA, a))", "poly(ifelse(is.na(u), a, u), 2)",
  "I(u > 0)", "I(h != 'yes')", "I(u > 0 | v > 3)", "I(u > 0 & v > 3)", "I(!(u > 0 & a > 0))",
  "I(is.na(u) | u > 0)", "I(f | u > 0)", "I(!f & a > 0)", "I((u > 0) + (a > 0))", "I(-f)",
  "I(u > v - 3)", "I(a * (h == 'yes'))", "I(!a > 0)", "I(a > 0 | NA)",
  "I(k %% 2)", "I(a %% 1)", "I(-k %% 3)", "I(2 * k %% 3)", "I(k %% 3 * b)", "I(k^2 %% 3)",
  "I(k %/% 3)", "I(b - 7 * k %/% 3)", "I(k %% 2 == 0)", "I(k %% -3)", "I(10 / k %% 7)",
  "I(k %in% c(2, 5))", "I(g %in% c('low', 'top'))", "I(h %in% 'yes')", "I(!k %in% c(2, 3))",
  "I(a * k %in% c(2, 5))", "I(k %in% c('2', '8'))", "I(h %in% c('no', NA))", "a %in% g", "g + a %in% g",
  "I(a^2)", "I(-a^2)", "I(2^-b)", "I(a / b * c)", "I(1 / v)",
  "factor(k)", "as.factor(t)", "factor(k, levels = c(8, 5, 3, 2))", "factor(a > 0)",
  "relevel(factor(g), 2)", "relevel(factor(g), ref = 'top')", "relevel(factor(k), 2)",
  "relevel(factor(k), '5')", "as.numeric(f)", "as.numeric(h == 'yes')",
  "as.numeric(as.character(factor(k)))", "as.character(k)", "cut(b, 3)", "cut(b, c(0, 3, 6, Inf))",
  "scale(c)", "scale(c, FALSE)", "poly(b, 3)", "poly(c, 2, raw = TRUE)", "ns(b, 3)",
  "ns(b, knots = c(1.5, 3) * 2)", "bs(b, 5)", "bs(t, df = 5)", "bs(t, knots = c(2, 2, 4))",
  "bs(t, df = 4, degree = 1)", "ns(t, knots = c(2, 2, 4))",
  "a + offset(b)", "a + offset(b) + offset(b)", "a + offset(u) + offset(log(v))",
  "a * g", "g / a", "(a + b + g)^2", "a:g:f", "0 + g", "g * h - g:h", "a * b - 1"
)
# R would learn scale() and poly() also from rows that the other term drops.
simple <- terms[!grepl("scale|poly|offset|^0 |- 1$|ns\\(|bs\\(|cut|%in% g|^[ag][ :] ?[*/g]|^\\(", terms)]
pairs <- replicate(200, paste(sample(simple, 2), collapse = sample(c(" + ", ":", " * "), 1)))

fit <- function(right) {
  model <- lm(as.formula(paste("y ~", right)), data, na.action = na.exclude)
  list(right = right, fitted = unname(fitted(model)), coefficients = unname(coef(model)))
}
fits <- lapply(c(terms, pairs), function(right) tryCatch(fit(right), error = function(e) NULL))
lines <- vapply(Filter(length, fits), jsonlite::toJSON, "", digits = 6, auto_unbox = TRUE, na = "null")
writeLines(lines, "formulas.jsonl")
