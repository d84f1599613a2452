import numpy

x, y = numpy.linalg.solve([[3, 1], [1, 2]], [9, 8])
print(f"3x + y = 9 and x + 2y = 8 give x = {x:g} and y = {y:g}")
