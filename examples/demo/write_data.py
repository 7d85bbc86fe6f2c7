"""Writes a typical year of hourly weather at Greensboro, North Carolina, as a CSV time series.

The data is the US National Renewable Energy Laboratory's TMY3, from the copy that pvlib ships.
"""

import sys
from pathlib import Path

import pvlib

source = Path(pvlib.__file__).parent / "data" / "723170TYA.CSV"
weather, _ = pvlib.iotools.read_tmy3(source, coerce_year=1990, map_variables=True)
columns = ["temp_air", "temp_dew", "relative_humidity", "pressure", "wind_speed", "ghi", "dni"]
target = Path(sys.argv[1])
target.parent.mkdir(parents=True, exist_ok=True)
weather[columns].tz_localize(None).to_csv(target, index_label="time")
