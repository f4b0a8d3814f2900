<annotation><object><name>triangle</name><bndbox><xmin>110</xmin><ymin>52</ymin><xmax>159</xmax><ymax>101</ymax></bndbox></object></annotation>
