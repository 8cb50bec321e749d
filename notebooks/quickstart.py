"""A first fit, to the bundled crash data."""

import numpyro_bnp as bnp

fit = bnp.fit("accel ~ times", bnp.datasets.mcycle())
print(fit.summary())
bnp.plots.density(fit).figure.savefig("mcycle_density.png", dpi=150)
print("Wrote mcycle_density.png")
