<annotation><object><name>triangle</name><bndbox><xmin>8</xmin><ymin>42</ymin><xmax>91</xmax><ymax>125</ymax></bndbox></object></annotation>
