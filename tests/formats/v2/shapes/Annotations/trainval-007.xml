<annotation><object><name>square</name><bndbox><xmin>123</xmin><ymin>38</ymin><xmax>175</xmax><ymax>90</ymax></bndbox></object></annotation>
