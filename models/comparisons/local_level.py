"""The local level (Durbin and Koopman 2012). Run it with ``bayeszoo compare local-level``.

    y[t] ~ Normal(level[t], noise)
    level[t] ~ Normal(level[t - 1], step),  from level[0] ~ Normal(1000, 300)

The rival has a step of zero. The priors suit the flow of the Nile.
"""

import numpy as np
import pymc as pm


def local_level(y: np.ndarray, years: np.ndarray, wanders: bool = True) -> pm.Model:
    with pm.Model(coords={"year": years}) as model:
        if wanders:
            first, step = pm.Normal.dist(1000, 300), pm.HalfNormal("step", 200)
            level = pm.GaussianRandomWalk("level", sigma=step, init_dist=first, dims="year")
        else:
            level = pm.Normal("mean", 1000, 300)
        pm.Normal("y", level, pm.HalfNormal("noise", 200), observed=y, dims="year")
    return model


# The yearly flow at Aswan from 1871 to 1970, in 1e8 cubic metres (Cobb 1978), as in R's Nile.
FLOW = """
1120 1160 963 1210 1160 1160 813 1230 1370 1140 995 935 1110 994 1020 960 1180 799 958 1140
1100 1210 1150 1250 1260 1220 1030 1100 774 840 874 694 940 833 701 916 692 1020 1050 969 831
726 456 824 702 1120 1100 832 764 821 768 845 864 862 698 845 744 796 1040 759 781 865 845 944
984 897 822 1010 771 676 649 846 812 742 801 1040 860 874 848 890 744 749 838 1050 918 986 797
923 975 815 1020 906 901 1170 912 746 919 718 714 740
"""
flow, years = np.fromstring(FLOW, sep=" "), np.arange(1871, 1971)

models = {
    "constant level": local_level(flow, years, wanders=False),
    "local level": local_level(flow, years),
}
