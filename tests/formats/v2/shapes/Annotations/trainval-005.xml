<annotation><object><name>triangle</name><bndbox><xmin>4</xmin><ymin>36</ymin><xmax>82</xmax><ymax>114</ymax></bndbox></object></annotation>
