<annotation><object><name>square</name><bndbox><xmin>3</xmin><ymin>57</ymin><xmax>49</xmax><ymax>103</ymax></bndbox></object></annotation>
