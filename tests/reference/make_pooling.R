# Rubin's rules by mice, for tests/completion/test_imputation.py: Rscript make_pooling.R
library(mice)
imputed <- mice(airquality, m = 4, seed = 1, printFlag = FALSE)
fits <- with(imputed, lm(Ozone ~ Solar.R + Wind))
pooled <- pool(fits)
table <- summary(pooled, conf.int = TRUE)
found <- list(
  params = t(sapply(fits$analyses, coef)),
  bse = t(sapply(fits$analyses, function(fit) sqrt(diag(vcov(fit))))),
  df_resid = df.residual(fits$analyses[[1]]),
  pooled = list(
    estimate = table$estimate, std_err = table$std.error, pvalue = table$p.value, df = table$df,
    lower = table[["2.5 %"]], fmi = pooled$pooled$fmi
  )
)
jsonlite::write_json(found, "pooling.json", digits = NA, auto_unbox = TRUE)
