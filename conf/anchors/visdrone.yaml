# YOLOv5's automatic fit to VisDrone train.
defaults: [base, _self_]

sizes:
  p3: [[3, 5], [5, 9], [8, 7]]
  p4: [[8, 15], [16, 9], [16, 21]]
  p5: [[33, 17], [29, 37], [61, 63]]
