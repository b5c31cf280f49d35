lr: 0.01
width: 4
