"""ERA5 and WeatherBench: netCDF-4, a folder a variable and a file a year (here 60 steps).

z is (time, level, lat, lon) and t2m is (time, lat, lon), packed to int16 with each file's own
scale_factor and add_offset; constants.nc has lsm (lat, lon). A sample is the channels z at some
levels, t2m and lsm at t, and the same without lsm at t + lead. Time runs on across the files.
"""

from pathlib import Path

import netCDF4
import numpy as np

YEARS, STEPS, LEVELS, GRID = (1979, 1980, 1981), 60, (250, 500, 850), (16, 32)


def _grid(f):
    for name, values in (
        ("lat", np.linspace(-84, 84, GRID[0])),
        ("lon", np.arange(GRID[1]) * 11.25),
    ):
        f.createDimension(name, len(values))
        f.createVariable(name, "f8", (name,))[:] = values


def make(dir, seed=0):
    rng = np.random.default_rng(seed)
    for name in ("z", "t2m"):
        (Path(dir) / name).mkdir(exist_ok=True)
        for y, year in enumerate(YEARS):
            with netCDF4.Dataset(Path(dir) / name / f"{name}_{year}.nc", "w") as f:
                _grid(f)
                f.createDimension("time", None)
                time = f.createVariable("time", "i4", ("time",))
                time.units, time[:] = "hours since 1979-01-01", y * STEPS + np.arange(STEPS)
                if name == "z":
                    f.createDimension("level", len(LEVELS))
                    f.createVariable("level", "i4", ("level",))[:] = LEVELS
                    means = np.array([1e5, 5.4e4, 1.4e4]).reshape(3, 1, 1)
                    values = means + rng.normal(size=(STEPS, 3, *GRID)) * means / 30
                    axes = ("time", "level", "lat", "lon")
                else:
                    values, axes = (
                        280 + 20 * rng.normal(size=(STEPS, *GRID)),
                        ("time", "lat", "lon"),
                    )
                v = f.createVariable(name, "i2", axes, zlib=True, fill_value=-32767)
                v.scale_factor = np.ptp(values) / 65000
                v.add_offset = (values.max() + values.min()) / 2
                v[:] = values
    with netCDF4.Dataset(Path(dir) / "constants.nc", "w") as f:
        _grid(f)
        f.createVariable("lsm", "f4", ("lat", "lon"))[:] = rng.random(GRID) < 0.3


def series(dir, name):
    years = []
    for year in YEARS:
        with netCDF4.Dataset(Path(dir) / name / f"{name}_{year}.nc") as f:
            years.append(f[name][:].filled(np.nan))
    return np.concatenate(years)


def reference(dir, lead=6, levels=(1, 2), normalize=False):
    """With `normalize`, each channel has one mean and one deviation, as is usual."""
    state = np.concatenate([series(dir, "z")[:, list(levels)], series(dir, "t2m")[:, None]], 1)
    if normalize:
        state = (state - state.mean((0, 2, 3), keepdims=True)) / state.std((0, 2, 3), keepdims=True)
    with netCDF4.Dataset(Path(dir) / "constants.nc") as f:
        lsm = f["lsm"][:].filled(np.nan)[None]
    return [
        {"x": np.concatenate([state[t], lsm]).astype("f4"), "y": state[t + lead].astype("f4")}
        for t in range(len(state) - lead)
    ]
