# Mixed models by lme4, for tests/trace/test_averages.py: Rscript make_mixed.R
library(lme4)
data(MathAchieve, package = "nlme")
fits <- list(
  sleepstudy = lmer(Reaction ~ Days + (Days | Subject), sleepstudy),
  MathAchieve = lmer(MathAch ~ SES + MEANSES + (SES | School), MathAchieve)
)
found <- lapply(fits, function(fit) list(
  params = unname(fixef(fit)), bse = unname(sqrt(diag(as.matrix(vcov(fit))))),
  std_dev = unname(c(attr(VarCorr(fit)[[1]], "stddev"), sigma(fit)))
))
jsonlite::write_json(found, "mixed.json", digits = NA)
