# Map with terra and a ranger quantile forest, and print the mapping time in seconds.
# Usage: Rscript ranger.R INPUT_DIRECTORY OUTPUT_DIRECTORY
suppressMessages({library(terra); library(ranger)})
arguments <- commandArgs(trailingOnly = TRUE)
layers <- rast(list.files(arguments[1], "^layer.*tif$", full.names = TRUE))
samples <- read.csv(file.path(arguments[1], "samples.csv"))
table <- cbind(soil = samples$soil, extract(layers, as.matrix(samples[c("x", "y")])))
forest <- ranger(soil ~ ., table, num.trees = 200, mtry = nlyr(layers) %/% 3, min.node.size = 6,
                 quantreg = TRUE)
predict_quantiles <- function(model, cells) {
  predict(model, cells, type = "quantiles", quantiles = c(0.05, 0.5, 0.95))$predictions
}
cat(system.time({
  bands <- predict(layers, forest, fun = predict_quantiles)
  writeRaster(bands, file.path(arguments[2], paste0(1:3, ".tif")), filetype = "COG")
})[["elapsed"]])
