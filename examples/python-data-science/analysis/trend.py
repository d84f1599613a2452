"""Fits a line to monthly sales: trend.py SALES.csv RESULT.json"""

import json
import sys

import numpy

months, units = numpy.loadtxt(sys.argv[1], delimiter=",", skiprows=1, unpack=True)
slope, intercept = numpy.polyfit(months, units, 1)

with open(sys.argv[2], "w") as result:
    json.dump({"per_month": round(slope, 1), "next_month": round(slope * (months[-1] + 1) + intercept)}, result)
