<annotation><object><name>square</name><bndbox><xmin>100</xmin><ymin>43</ymin><xmax>181</xmax><ymax>124</ymax></bndbox></object></annotation>
