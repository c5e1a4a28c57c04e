# Simulates data and stores what R makes of them. Run from this folder with vegan and jsonlite:
#   Rscript make_reference.R
suppressMessages(library(vegan))
library(splines)
set.seed(1)

n <- 48
data <- data.frame(
  a = round(rnorm(n), 3), b = round(runif(n, 1, 9), 3), z = round(rnorm(n, 20, 4), 3),
  g = sample(c("low", "mid", "top"), n, TRUE), k = sample(1:4, n, TRUE)
)
signal <- cbind(data$a + data$z / 5, log(data$b) + (data$g == "mid") * data$a)
Y <- round(signal %*% matrix(rnorm(14), 2) + matrix(rnorm(7 * n), n) %*% diag(1:7 / 4), 3)
colnames(Y) <- paste0("y", 1:7)
write.csv(cbind(Y, data), "data.csv", row.names = FALSE)

ordination <- function(terms, scale = FALSE) {
  fit <- eval(bquote(rda(.(as.formula(paste("Y ~", terms))), data, scale = .(scale))))
  tests <- lapply(list(model = NULL, terms = "terms", margin = "margin", axis = "axis"), function(by) {
    table <- anova(fit, by = by, permutations = 4999)
    list(df = table$Df, variance = table$Variance, F = head(table$F, -1), p = head(table$Pr, -1))
  })
  list(
    terms = terms, scale = scale, eigenvalues = unname(fit$CCA$eig), tests = tests,
    rsquared = RsquareAdj(fit)$r.squared, rsquared_adj = RsquareAdj(fit)$adj.r.squared,
    loadings = unname(fit$CCA$v[, 1:2]), scores = unname(fit$CCA$u[, 1:2]), hat = unname(hatvalues(fit))
  )
}

# The columns of a term, on the data and on new rows that reach beyond their range.
new <- data.frame(a = c(-9, 0.1, 7), b = c(0.2, 5, 14), z = c(0, 21, 50), g = c("mid", "top", "low"), k = 2)
columns <- function(terms) {
  fit <- lm(as.formula(paste("Y ~", terms)), data)
  right <- delete.response(terms(fit))
  outside <- suppressWarnings(model.matrix(right, model.frame(right, new, xlev = fit$xlevels)))
  list(terms = terms, head = unname(model.matrix(fit)[1:4, -1]), new = unname(outside[, -1]))
}

jsonlite::write_json(
  list(
    versions = c(R.version.string, paste("vegan", packageVersion("vegan"))),
    ordinations = list(
      ordination("a + log(b) + z"),
      ordination("a*g + Condition(z)"),
      ordination("g + poly(b, 2) + Condition(factor(k) + z)"),
      ordination("a + b + g", scale = TRUE)
    ),
    new = new,
    columns = lapply(c(
      "poly(b, 3)", "poly(b, 2, raw = TRUE)", "scale(z) + scale(b, center = FALSE)", "ns(b, df = 4)",
      "ns(b, knots = c(3, 6))", "bs(b, df = 5)", "bs(b, df = 3, degree = 1)", "(a + b + z)^2",
      "I(k^2) + sqrt(b) + exp(a) + log(b, 2)", "a + relevel(factor(g), ref = 'top')", "a*g", "g/a"
    ), columns)
  ),
  "reference.json", digits = I(13), auto_unbox = TRUE
)
