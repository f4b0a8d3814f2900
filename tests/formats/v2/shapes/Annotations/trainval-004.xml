<annotation><object><name>disc</name><bndbox><xmin>104</xmin><ymin>37</ymin><xmax>167</xmax><ymax>100</ymax></bndbox></object></annotation>
