<annotation><object><name>square</name><bndbox><xmin>135</xmin><ymin>53</ymin><xmax>190</xmax><ymax>108</ymax></bndbox></object></annotation>
