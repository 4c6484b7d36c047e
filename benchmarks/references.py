"""The stroke trial's figures beside those of R's metafor and pROC, and of Python's dcurves; and a
simulated competing event's beside those of R's riskRegression.

It needs `Rscript` and those four packages.

python -m benchmarks.references IST_corrected.csv
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from benchmarks.simulated.follow_up import KEYS, followed, population
from ood_icu.audit.posteriors import level_estimates
from ood_icu.audit.typical import slope_estimates
from ood_icu.stats.evidence import Evidence
from ood_icu.stats.intervals import Estimates
from ood_icu.stats.random_effects import RandomEffects
from ood_icu.stats.stays import Stays
from ood_icu.workflows.audit import validate

#: Each site's figures are R's own, and are pooled by REML in the usual way.
METAFOR = """
suppressMessages(library(metafor))
stays <- read.csv(commandArgs(TRUE)[1])
stays$x <- qlogis(stays$EXPDD)
sites <- Filter(function(s) min(sum(s$label), sum(1 - s$label)) >= 5 && nrow(s) >= 25,
                split(stays, stays$HOSPNUM))
term <- function(fit, name) c(coef(fit)[name], vcov(fit)[name, name])
show <- function(name, estimate, back = identity) {
  found <- t(sapply(sites, estimate))
  fit <- rma(found[, 1], found[, 2], test = "knha")
  range <- predict(fit)
  cat(sprintf("%-18s %5d %s\\n", name, fit$k, paste(sprintf("%8.3f", c(
    back(c(range$pred, range$ci.lb, range$ci.ub)), sqrt(fit$tau2), back(c(range$pi.lb, range$pi.ub))
  )), collapse = " ")))
}
show("auroc, by logit", function(s) {
  curve <- pROC::roc(s$label, s$EXPDD, direction = "<", quiet = TRUE)
  c(qlogis(curve$auc), pROC::var(curve) / (curve$auc * (1 - curve$auc))^2)
}, plogis)
show("oe_ratio", function(s) {
  c(log(sum(s$label) / sum(s$EXPDD)), sum(s$EXPDD * (1 - s$EXPDD)) / sum(s$label)^2)
}, exp)
show("intercept", function(s) term(glm(label ~ offset(x), binomial, s), "(Intercept)"))
show("calibration_slope", function(s) term(glm(label ~ x, binomial, s), "x"))
curves <- lapply(c("EXPDD", "EXPD6"), function(name) {
  pROC::roc(stays$label, stays[[name]], direction = "<", quiet = TRUE)
})
test <- pROC::roc.test(curves[[1]], curves[[2]], method = "delong", paired = TRUE)
cat("pROC, EXPDD less EXPD6:", sprintf("%.6f", c(-diff(test$estimate), test$conf.int)), "\\n")
"""
RISK_REGRESSION = """
suppressMessages({library(riskRegression); library(prodlim); library(survival)})
stays <- read.csv(commandArgs(TRUE)[1])
found <- Score(list(stays$score), Hist(days, label) ~ 1, stays, times = 28, cause = 1,
               cens.model = "km", null.model = FALSE)
risk <- unlist(predict(prodlim(Hist(days, label) ~ 1, stays), times = 28, cause = 1))
cat("riskRegression: O/E, AUC, Brier, AUC's error", sprintf("%.7f", c(
  risk / mean(stays$score), found$AUC$score$AUC, found$Brier$score$Brier, found$AUC$score$se
)), "\\n")
"""
THRESHOLDS = [0.2, 0.5, 0.8]


def competing_case() -> pd.DataFrame:
    """Half are lost by day 28, and a tenth have another event first."""
    random = np.random.default_rng(0)
    return followed(random, population(random, np.array([3000]), odds=1.3), np.array([0.5]))


def run_in_r(script: str, stays: pd.DataFrame) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        stays.to_csv(stays_file := Path(scratch, "stays.csv"), index=False)
        (script_file := Path(scratch, "script.R")).write_text(script)
        subprocess.run(["Rscript", script_file, stays_file], check=True)


def large_enough(trial: pd.DataFrame) -> pd.DataFrame:
    at_site = trial.groupby("HOSPNUM")["label"]
    stays, events = at_site.transform("size"), at_site.transform("sum")
    return trial[(stays >= 25) & (events >= 5) & (stays - events >= 5)]


def biases(trial: pd.DataFrame, draws: int = 100) -> pd.Series:
    """Each way's mean error, with outcomes drawn from a slope of 1 and intercepts of sd 0.6."""
    random, errors = np.random.default_rng(0), []
    site, score = pd.factorize(trial["HOSPNUM"])[0], trial["EXPDD"].to_numpy()
    for _ in range(draws):
        risk = expit(logit(score) + random.normal(0, 0.6, site.max() + 1)[site])
        sites = Evidence.of(Stays.of(random.random(len(risk)) < risk, score, group=site), True)
        log_oe = np.log(np.bincount(site, risk) / sites.expected_events).mean()
        events, spread = np.maximum(sites.events, 0.5), np.bincount(site, score * (1 - score))
        ways = {
            "slope, ood_icu": (slope_estimates(sites), 1),
            "slope, own variances": (Estimates(sites.slope, sites.slope_error**2), 1),
            "log O/E, ood_icu": (level_estimates(sites)[1], log_oe),
            "log O/E, own variances": (
                Estimates(np.log(events / sites.expected_events), spread / events**2),
                log_oe,
            ),
        }
        errors.append(
            {n: RandomEffects.of(e).pooled().mean - true for n, (e, true) in ways.items()}
        )
    return pd.DataFrame(errors).mean()


def print_net_benefits(trial: pd.DataFrame, curve: pd.DataFrame) -> None:
    from dcurves import dca

    theirs = dca(trial, "label", ["EXPDD"], thresholds=list(curve["threshold"]))
    theirs = theirs[theirs["model"] == "EXPDD"].set_index("threshold")["net_benefit"]
    gap = (theirs - curve.set_index("threshold")["net_benefit"]).abs().max()
    print(f"dcurves at {THRESHOLDS}:", *(f"{value:.6f}" for value in theirs[THRESHOLDS]))
    print(f"ood_icu's largest gap from it, over {len(curve)} thresholds: {gap:.1e}")


def main(file: str) -> None:
    trial = pd.read_csv(file, encoding="latin-1", low_memory=False)
    trial = trial.loc[trial["OCCODE"].between(1, 4), ["HOSPNUM", "OCCODE", "EXPDD", "EXPD6"]]
    trial["label"] = (trial["OCCODE"] <= 2).astype(int)
    fitted = large_enough(trial)
    print("ood_icu, on the hospitals where R can fit every figure")
    pooled = validate(fitted, site="HOSPNUM", score="EXPDD").tables["pooled"]
    print(pooled.drop(columns=["typical", "homogeneity_p"]).round(3).to_string(index=False))
    print("metafor", flush=True)
    run_in_r(METAFOR, trial)
    whole = validate(trial, site=None, score=["EXPDD", "EXPD6"])
    ends = whole.tables["rivals"].filter(like="delta_auroc").iloc[0]
    print("ood_icu:", *(f"{end:.6f}" for end in ends))
    print_net_benefits(trial, whole.tables["decision_curve"].query("overall"))
    print("Bias of the mean, on simulated outcomes", biases(fitted).round(3).to_string(), sep="\n")
    ours = validate(competing_case(), site=None, **KEYS).sites.filter(
        regex="^(oe_ratio|auroc|brier)"
    )
    print("ood_icu", ours.round(7).to_string(index=False), sep="\n", flush=True)
    run_in_r(RISK_REGRESSION, competing_case())


if __name__ == "__main__":
    main(sys.argv[1])
