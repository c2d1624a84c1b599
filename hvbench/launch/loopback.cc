// Preloaded into a job on one host, so that its servers listen on loopback alone. Open MPI, TensorFlow's gRPC server
// and PyTorch's store bind to every interface, and the first two have no setting against it.
#include <errno.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

static bool is_tcp(int socket) {
  int type = 0;
  socklen_t size = sizeof type;
  return getsockopt(socket, SOL_SOCKET, SO_TYPE, &type, &size) == 0 && type == SOCK_STREAM;
}

extern "C" int bind(int socket, const sockaddr* address, socklen_t size) noexcept {
  if (size >= sizeof(sockaddr_in) && address->sa_family == AF_INET && is_tcp(socket)) {
    sockaddr_in narrowed = *reinterpret_cast<const sockaddr_in*>(address);
    if (narrowed.sin_addr.s_addr == htonl(INADDR_ANY)) narrowed.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    return syscall(SYS_bind, socket, &narrowed, sizeof narrowed);
  }
  if (size >= sizeof(sockaddr_in6) && address->sa_family == AF_INET6 && is_tcp(socket) &&
      IN6_IS_ADDR_UNSPECIFIED(&reinterpret_cast<const sockaddr_in6*>(address)->sin6_addr)) {
    // Clients call 127.0.0.1, which ::1 would not answer. Refused, a server takes IPv4 as on a host without IPv6.
    errno = EADDRNOTAVAIL;
    return -1;
  }
  return syscall(SYS_bind, socket, address, size);
}
