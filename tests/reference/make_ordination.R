# vegan's and car's answers for a made-up community, for tests/regression/test_ordination.py and
# test_manova.py: Rscript make_ordination.R
library(vegan)
set.seed(2)
n <- 36
env <- data.frame(N = rnorm(n), P = rnorm(n), pH = rnorm(n), x = runif(n), y = runif(n), z = rnorm(n))
env <- round(transform(env, P = P + N / 2, pH = pH + x), 2)
env$use <- sample(c("hay", "pasture", "wild"), n, TRUE)
env$wet <- sample(c("no", "yes"), n, TRUE)
gradients <- cbind(env$N + env$x, env$pH + (env$use == "hay"), env$z)
optima <- matrix(rnorm(36), 3)
eta <- 3 - apply(optima, 2, function(o) colSums((t(gradients) - o)^2 * c(1, 1, 0.3))) / 4
Y <- matrix(rnbinom(n * 12, mu = exp(eta), size = 3), n, dimnames = list(NULL, paste0("sp", 1:12)))
write.csv(data.frame(Y, env), "ordination.csv", row.names = FALSE)
H <- decostand(Y, "hellinger")

about <- function(fit) {
  shown <- function(display, scaling) unname(unclass(scores(fit, 1:7, display, scaling))[, ])
  kinds <- c(sites = "wa", fitted_sites = "lc", species = "sp", biplot = "bp", centroids = "cn")
  tests <- function(by) head(anova(fit, by = by, permutations = 9), -1)
  list(
    eigenvalues = as.list(eigenvals(fit)), vif = unname(vif.cca(fit)),
    rsquared = fit$CCA$tot.chi / fit$tot.chi, rsquared_adj = RsquareAdj(fit)$adj.r.squared,
    F = list(terms = tests("terms")$F, margin = tests("margin")$F), variance = tests("terms")[[2]],
    scores = lapply(1:3, function(scaling) lapply(kinds, shown, scaling))
  )
}
with_species <- function(fit) `sppscores<-`(fit, Y)
fits <- list(
  rda = rda(H ~ use + N + P + pH, env),
  scaled = rda(log1p(Y) ~ use + N + P + pH, env, scale = TRUE),
  partial = rda(decostand(Y, "normalize") ~ use + N + P + pH + Condition(z), env),
  clr = rda(decostand(Y, "clr", pseudocount = 1) ~ use + N + P + pH, env),
  cca = cca(Y ~ use + N + P + pH, env),
  partial_cca = cca(Y ~ use + N + P + pH + Condition(z), env),
  dbrda = with_species(dbrda(Y ~ use + N + P + pH, env, distance = "bray")),
  partial_dbrda = with_species(dbrda(Y ~ use + N + P + pH + Condition(z), env, distance = "bray"))
)

fractions <- function(response, ...) varpart(response, ..., data = env)$part$indfract[, 3]
steps <- ordiR2step(rda(H ~ 1, env), formula(rda(H ~ ., env)), trace = FALSE)

L <- log1p(Y[, 1:4])
full <- lm(L ~ use * wet + N, env)
table_of <- function(H, E, h, test) {
  found <- getFromNamespace(sub("Hotelling-Lawley", "HL", test), "stats")
  found(Re(eigen(solve(E, H))$values), h, full$df.residual)
}
tests <- c("Pillai", "Wilks", "Hotelling-Lawley", "Roy")
of_car <- function(type) sapply(tests, simplify = FALSE, function(test) {
  found <- car::Anova(full, type = type)
  kept <- found$terms != "(Intercept)"
  unname(t(mapply(table_of, found$SSP[kept], list(found$SSPE), found$df[kept], test)))
})
contrast <- function(equations, rhs) {
  found <- car::linearHypothesis(full, equations, matrix(rhs, nrow(equations), 4))
  table_of(found$SSPH, found$SSPE, found$df, "Hotelling-Lawley")
}
found <- list(
  fits = lapply(fits, about),
  two = fractions(H, ~ N + P, ~ x + y),
  three = fractions(H, ~ N + P, ~ x + y, ~ use),
  four = fractions(H, ~ N + P, ~ x + y, ~ use, ~ pH),
  distances = fractions(vegdist(Y), ~ N + P, ~ x + y),
  own_F = anova(rda(H ~ N + P + Condition(x + y), env), permutations = 9)$F[1],
  steps = list(terms = sub("+ ", "", head(rownames(steps$anova), -1), fixed = TRUE),
               rsquared_adj = head(steps$anova$R2.adj, -1), F = head(steps$anova$F, -1)),
  nested_F = anova(rda(H ~ N, env), rda(H ~ N + use + P, env), permutations = 9)$F[2],
  manova = list(
    sapply(tests, simplify = FALSE, function(x) unname(head(summary(manova(L ~ use * wet + N, env), test = x)$stats, -1)[, 2:5])),
    of_car(2), of_car(3)
  ),
  nested = unlist(anova(full, lm(L ~ wet + N, env), test = "Wilks")[2, 4:8], use.names = FALSE),
  equal = contrast(rbind(c(0, 1, -1, 0, 0, 0, 0)), 0),
  joint = contrast(rbind(c(1, 0, 0, 0, 0, 0, 0), c(0, 0, 0, 1, 2, 0, 0)), c(2, 0))
)
jsonlite::write_json(found, "ordination.json", digits = 13, auto_unbox = TRUE, na = "null")
