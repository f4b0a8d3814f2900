<annotation><object><name>triangle</name><bndbox><xmin>106</xmin><ymin>52</ymin><xmax>179</xmax><ymax>125</ymax></bndbox></object></annotation>
