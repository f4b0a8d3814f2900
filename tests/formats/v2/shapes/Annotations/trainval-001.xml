<annotation><object><name>square</name><bndbox><xmin>101</xmin><ymin>54</ymin><xmax>173</xmax><ymax>126</ymax></bndbox></object></annotation>
