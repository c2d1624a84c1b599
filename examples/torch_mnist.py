"""A PyTorch loop under Horovod, on a folder of MNIST's IDX files.

horovodrun -np 2 python examples/torch_mnist.py data/mnist
"""

import argparse

import horovod.torch as hvd
import torch
from mnist_files import print_result, read_mnist

BATCH_SIZE = 128
EPOCHS = 4

parser = argparse.ArgumentParser()
parser.add_argument("data_dir")
arguments = parser.parse_args()

hvd.init()
torch.set_num_threads(1)
device = torch.device("cpu")
if torch.cuda.is_available():
    device = torch.device("cuda", hvd.local_rank())
    torch.cuda.set_device(device)

images, labels = (torch.from_numpy(array).to(device) for array in read_mnist(arguments.data_dir, "train"))
test_images, test_labels = (torch.from_numpy(array).to(device) for array in read_mnist(arguments.data_dir, "t10k"))
sampler = torch.utils.data.DistributedSampler(labels, num_replicas=hvd.size(), rank=hvd.rank())

torch.manual_seed(hvd.rank())  # The ranks start apart, until rank 0's weights are broadcast.
model = torch.nn.Sequential(torch.nn.Linear(784, 256), torch.nn.ReLU(), torch.nn.Linear(256, 10)).to(device)
optimizer = torch.optim.Adam(model.parameters(), lr=0.002 * hvd.size())
optimizer = hvd.DistributedOptimizer(optimizer, named_parameters=model.named_parameters())
hvd.broadcast_parameters(model.state_dict(), root_rank=0)
hvd.broadcast_optimizer_state(optimizer, root_rank=0)
schedule = torch.optim.lr_scheduler.MultiStepLR(optimizer, milestones=[EPOCHS - 1], gamma=0.2)

for epoch in range(EPOCHS):
    sampler.set_epoch(epoch)
    for batch in torch.tensor(list(sampler)).split(BATCH_SIZE):
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(images[batch]), labels[batch])
        loss.backward()
        optimizer.step()
    schedule.step()

with torch.no_grad():
    accuracy = (model(test_images).argmax(dim=1) == test_labels).float().mean().item()
print_result(hvd.rank(), accuracy, [tensor.cpu().numpy() for tensor in model.state_dict().values()])
