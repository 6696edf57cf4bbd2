# DualSGD with the paper's settings for cod-rna, whose features are already scaled.
#   streamlearn evaluate cod-rna.csv.gz --config configs/paper.yaml
name: cod-rna
kafka:
  bootstrap.servers: localhost:9092
features:
  scale: none
model:
  task: binary
  learner: dualsgd
  loss: logistic
  gamma: 1.0
  lam: 3.36e-5
  budget: 100       # B
  merge: 20         # k
  frequencies: 200  # D
